<?xml version="1.0" encoding="UTF-8"?>
<!-- Resolves the jars of a Vespa container, for the tests and the benchmark of the bundle. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>onnximport</groupId>
  <artifactId>vespa-container</artifactId>
  <version>1</version>

  <properties>
    <vespa.version>8.700.24</vespa.version>
  </properties>

  <dependencies>
    <dependency>
      <groupId>com.yahoo.vespa</groupId>
      <artifactId>application</artifactId>
      <version>${vespa.version}</version>
    </dependency>
    <dependency>
      <groupId>com.yahoo.vespa</groupId>
      <artifactId>container-dev</artifactId>
      <version>${vespa.version}</version>
    </dependency>
    <dependency>
      <groupId>com.yahoo.vespa</groupId>
      <artifactId>linguistics-components</artifactId>
      <version>${vespa.version}</version>
    </dependency>
    <!-- The release that this Vespa ships. Vespa's own jar omits the native libraries. -->
    <dependency>
      <groupId>com.microsoft.onnxruntime</groupId>
      <artifactId>onnxruntime</artifactId>
      <version>1.23.2</version>
    </dependency>
  </dependencies>

  <build>
    <directory>../../build/container</directory>
    <defaultGoal>dependency:build-classpath</defaultGoal>
    <plugins>
      <plugin>
        <artifactId>maven-dependency-plugin</artifactId>
        <version>3.11.0</version>
        <configuration>
          <outputFile>${project.build.directory}/classpath</outputFile>
          <regenerateFile>true</regenerateFile>
        </configuration>
      </plugin>
    </plugins>
  </build>
</project>
